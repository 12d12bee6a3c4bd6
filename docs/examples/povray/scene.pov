// A firework over a lake, in 12 frames. In frame 7 it crackles into 150,000 sparks, which take
// over ten times the memory of any other frame.
#version 3.7;
global_settings { assumed_gamma 1 }

#declare Launch = <-6, 0, 60>;
#declare Centre = <2, 19, 60>;
#declare Age = frame_number - 3;  // Frames since the shell opened.
#declare Gold = <1, 0.5, 0.1>;
#declare Rose = <1, 0.08, 0.25>;
#declare Ice = <0.15, 0.55, 1>;
#declare Dice = seed(11);

camera { location <0, 3, 0> look_at <0, 13, 60> right x * 16 / 9 angle 68 }

sky_sphere {
  pigment {
    gradient y
    color_map {
      [0.00 rgb <0.60, 0.18, 0.07>]
      [0.10 rgb <0.12, 0.04, 0.10>]
      [0.24 rgb <0.012, 0.012, 0.05>]
      [0.60 rgb <0.001, 0.002, 0.012>]
    }
  }
}

plane {
  y, 0
  pigment { rgb <0.001, 0.003, 0.008> }
  finish { emission 1 diffuse 0 reflection 0.55 }
  normal { bumps 0.05 scale <2, 1, 0.35> translate z * frame_number / 8 }
}

#macro Glow(Colour)
  pigment { rgb Colour } finish { emission 1 ambient 0 diffuse 0 }
#end

#macro Ridge(Distance, Height, Colour)
  height_field {
    function 160, 8 { pattern { wrinkles scale 0.2 translate Distance } }
    translate <-0.5, -0.2, 0> scale <Distance * 2, Height, 20> translate z * Distance
    Glow(Colour)
  }
#end
Ridge(260, 42, <0.035, 0.016, 0.045>)
Ridge(150, 14, <0.006, 0.005, 0.016>)

// A direction, evenly spread over the sphere.
#macro Anywhere()
  #local Y = 2 * rand(Dice) - 1;
  vrotate(<sqrt(1 - Y * Y), Y, 0>, y * 360 * rand(Dice))
#end

// Stars.
#for (I, 1, 120)
  sphere {
    <900 * rand(Dice) - 450, 70 + 260 * rand(Dice), 500>, 0.7
    Glow(<0.7, 0.8, 1> * rand(Dice))
  }
#end

// Where a star of the shell is at time T: drag slows it and gravity pulls it down.
#macro Flight(Velocity, T)
  (Centre + Velocity * (1 - exp(-T / 2.2)) - y * 0.06 * T * T)
#end

#macro Shell(Count, Speed, Colour)
  #local Fade = min(1, pow(0.62, Age - 5));
  #for (I, 1, Count)
    #local Velocity = Anywhere() * Speed * (0.9 + 0.1 * rand(Dice));
    #for (Step, 0, 7)
      cylinder {
        Flight(Velocity, Age * (1 - 0.06 * Step)), Flight(Velocity, Age * (0.94 - 0.06 * Step)),
        0.11 - 0.01 * Step
        Glow((Colour * 2 + 0.5 * (Step = 0)) * Fade * pow(0.72, Step))
      }
    #end
  #end
#end

#if (Age <= 0)
  #for (I, 0, 150)
    #local T = frame_number / 3.2 * (1 - I / 260);
    sphere {
      Launch + (Centre - Launch) * <T, T * (2 - T), 0> + Anywhere() * I / 300, 0.25 * pow(0.988, I)
      Glow(Gold * 4 * pow(0.985, I))
    }
  #end
#else
  Shell(130, 16, Rose)
  Shell(60, 8, Ice)
#end

// POV-Ray copies a union whole each time that it is placed, so every spark takes memory.
#if (frame_number = 7)
  #declare Puff = union {
    #for (I, 1, 1000)
      sphere { Anywhere() * 2.2 * pow(rand(Dice), 1.5), 0.014 }
    #end
  }
  #for (I, 1, 150)
    object {
      Puff
      rotate Anywhere() * 180 translate Flight(Anywhere() * 17, Age)
      Glow(Gold * 3)
    }
  #end
#end
